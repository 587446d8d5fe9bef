# bash completion for gpustaged.
# shellcheck shell=bash

_gpustaged() {
    # shellcheck disable=SC2034 # _init_completion sets them all.
    local cur prev words cword
    _init_completion || return

    case $prev in
    -c | --config) _filedir ;;
    -d | --runtime-dir) _filedir -d ;;
    -g | --gpu) mapfile -t COMPREPLY < <(compgen -W '0 host' -- "$cur") ;;
    *) mapfile -t COMPREPLY < <(compgen -W "$(_parse_help "$1")" -- "$cur") ;;
    esac
}

complete -F _gpustaged gpustaged
