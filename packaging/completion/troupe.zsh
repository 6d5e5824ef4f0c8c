#compdef troupe
local -a found=(${(f)"$(${words[1]/#\~/$HOME} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if (( ! $#found )); then
  compset -P '*='
  _files
elif [[ $found[1] == *= ]]; then
  compadd -Q -S '' -a found
else
  compadd -Q -a found
fi
