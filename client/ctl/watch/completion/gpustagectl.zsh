#compdef gpustagectl
# zsh completion for gpustagectl, which works out the candidates itself.

local line
local -a candidates

for line in ${(f)"$(${~words[1]} complete -- "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
    case $line in
    :files) _files; return ;;
    :directories) _files -/; return ;;
    *) candidates+=("${${line/$'\t'/:}%:}") ;;
    esac
done
_describe gpustagectl candidates
