#compdef gpustaged
# zsh completion for gpustaged, from its --help.

_arguments -- '*=FILE*:file:_files' '*=DIR*:directory:_files -/'
