# bash completion for gpustagectl, which works out the candidates itself.
# shellcheck shell=bash

_gpustagectl() {
    # shellcheck disable=SC2034 # _init_completion sets them all.
    local cur prev words cword word
    _init_completion -n =: || return

    while IFS=$'\t' read -r word _; do
        case $word in
        :files) _filedir ;;
        :directories) _filedir -d ;;
        *) COMPREPLY+=("$word") ;;
        esac
    done < <("${words[0]/#\~/$HOME}" complete -- "${words[@]:1:cword-1}" "$cur" 2>/dev/null)
}

complete -F _gpustagectl gpustagectl
