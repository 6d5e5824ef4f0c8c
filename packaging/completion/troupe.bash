# shellcheck shell=bash
# Completion for troupe, in bash. For a program of your own: complete -o default -F _troupe NAME
_troupe() {
  local line=${COMP_LINE:0:COMP_POINT} piece words=()
  # bash has split the words at = and :, so join the pieces that have no space between them.
  for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if [[ $line == [[:space:]]* || ${#words[@]} == 0 ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    words[-1]+=${line:0:${#piece}}
    line=${line:${#piece}}
  done

  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
  if [[ ${COMPREPLY[0]:-} == *= ]]; then compopt -o nospace 2>/dev/null; fi
  # Only the last piece is replaced.
  COMPREPLY=("${COMPREPLY[@]#"${words[-1]%"$2"}"}")
}
complete -o default -F _troupe troupe
