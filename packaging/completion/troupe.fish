# Completion for troupe, in fish. Where troupe offers nothing, fish offers files.
function __troupe_complete
    set -l words (commandline -opc)
    set -l start (commandline -ct)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    $program --complete $words[2..] "$start" 2>/dev/null
end
complete -c troupe -f -n '__troupe_complete | string length -q' -a '(__troupe_complete)'
