# shellcheck shell=bash
# For scripts that are run as `SCRIPT BUILD_DIR CASE`. They start in an empty folder.
# shellcheck disable=SC2034
set -euo pipefail
source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() { echo "FAILED: $*" >&2 && exit 1; }

needs() {
  local program
  for program; do
    command -v "$program" >/dev/null || { echo "skipped: there is no $program" && exit 77; }
  done
}

# expect PATTERN COMMAND...: it succeeds, and its lines, joined by spaces, match the glob.
expect() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2} exited with $?: $output"
  # shellcheck disable=SC2053
  [[ ${output//$'\n'/ } == $1 ]] || fail "${*:2} printed '$output', not '$1'"
}

# exits_with STATUS COMMAND...
exits_with() {
  local status=0
  "${@:2}" || status=$?
  ((status == $1))
}
