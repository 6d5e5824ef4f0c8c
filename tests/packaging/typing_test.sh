#!/bin/bash
# What helps at the keyboard: help, hints after a slip, and completion in each shell.
# shellcheck source=tests/packaging/support.sh
source "$(dirname "$0")/support.sh"
PATH=$build:$PATH
scripts=$source_dir/packaging/completion

test_help() {
  expect '*Usage*generate*' troupe help
  expect '*Usage*ckpt rewind*--skip-batches*' troupe help ckpt rewind
  expect '*Usage*generate*' exits_with 2 troupe
  expect '*Usage*rewind*' exits_with 2 troupe ckpt
  expect '*troupe console RUN status*' exits_with 2 troupe status out
  expect '*troupe console RUN pin*troupe ckpt pin*' exits_with 2 troupe pin
  expect '*troupe generate*' exits_with 2 troupe sample out
  expect '*write data.train=VALUE' exits_with 2 troupe train --data.train book.txt
  expect '*write data.train=VALUE' exits_with 2 troupe train --data.train=book.txt
  expect '*see troupe train --help' exits_with 2 troupe train --out=a.b
}

test_candidates() {
  expect 'train tokenize' troupe --complete t
  expect 'rm rewind' troupe --complete ckpt r
  expect '--prompt --prompts' troupe --complete generate out --pro
  expect 'status stop' troupe --complete console --json 'my run' st
  expect 'run.device=' troupe --complete train base.toml run.seed=1 run.dev
  expect 'run.device=cpu run.device=cuda' troupe --complete launch local.toml run.device=c
  expect 'train.recompute=false train.recompute=true' troupe --complete train train.recompute=
  expect 'keep_best=' troupe --complete console out policy keep_b
  expect 'data.eval=*' troupe --complete eval out data.ev
  expect "$(troupe list problems | cut -d ' ' -f 1 | xargs)" troupe --complete datagen ''
  expect 'data.problem=sort_digits' custom_troupe --complete train data.problem=so
  expect 'model.hparams=shallow_tiny' custom_troupe --complete train model.hparams=sha

  # Where a file or free text belongs, and a setting that the command does not take.
  expect '' troupe --complete console st
  expect '' troupe --complete train data.train=
  expect '' troupe --complete generate out --prompt run.
  expect '' troupe --complete eval out optimizer.

  local settings
  settings=$(troupe train --help | sed -En 's/^  ([a-z]+\.[a-z0-9_]+) \(.*/\1=/p' | xargs)
  [[ $settings == *optimizer.lr=* ]] || fail "the help lists no settings"
  expect "$settings" troupe --complete launch local.toml ''
}

# types SHELL_COMMAND SETUP: types lines with tabs into a real terminal. Once complete, each is run
# by a stand-in for troupe, which notes its arguments.
types() {
  needs script
  mkdir bin
  cat >bin/troupe <<END
#!/bin/bash
[[ \$1 != --complete ]] || exec ${build@Q}/troupe "\$@"
echo "\$*" >>typed
END
  chmod +x bin/troupe
  touch 'my book.txt'
  printf '%s\n' "$2" $'troupe trai\trun.dev\tcu\t' $'troupe train data.train=my\t' \
    $'troupe console "a b" stat\t--js\t' $'troupe generate \'$(touch hit)\' --ch\t' exit >keys
  PATH=$PWD/bin:$PATH HOME=$PWD TERM=dumb SHELL=/bin/sh script -qc "$1" /dev/null <keys >screen
  expect 'train run.device=cuda train data.train=my book.txt console a b status --json *' cat typed
  expect '* generate [$](touch hit) --chat' cat typed
  [[ ! -e hit ]] || fail "the completion ran the line's text"
}

test_bash() { types 'bash --norc' "source ${scripts@Q}/troupe.bash"; }

test_zsh() {
  needs zsh
  cp "$scripts/troupe.zsh" _troupe
  # shellcheck disable=SC2016
  types 'zsh -f' 'fpath+=($PWD); autoload -U compinit; compinit -u -D'
}

test_fish() {
  needs fish
  # shellcheck disable=SC2016,SC2317
  offers() { HOME=$PWD fish -c 'source $argv[1]; complete -C $argv[2]' "$scripts/troupe.fish" "$1"; }
  touch book.txt
  expect 'run.device=cpu run.device=cuda' offers 'troupe train run.device=c'
  expect 'hparams models problems' offers 'troupe list '
  expect 'data.train=book.txt' offers 'troupe train data.train=bo'
  expect '--chat' offers "troupe generate '(touch hit)' --ch"
  [[ ! -e hit ]] || fail "the completion ran the line's text"
}

"test_$2"
