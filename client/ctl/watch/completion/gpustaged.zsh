#compdef gpustaged
# zsh completion for gpustaged.

_arguments \
    '(-c --config)'{-c,--config}'[the feeds and limits]:file:_files' \
    '(-g --gpu)'{-g,--gpu}'[an index, a UUID or host]:GPU:(0 host)' \
    '(-d --runtime-dir)'{-d,--runtime-dir}'[where the sockets go]:directory:_files -/' \
    '--check-config[check the config, and exit]' \
    '(-)'{-h,--help}'[explain, and exit]' \
    '(-)--version[print the version]'
