gpustaged(8)

# NAME

gpustaged - get data onto a GPU, and keep it there for the programs that read it

# SYNOPSIS

*gpustaged* [_OPTION_...]

# DESCRIPTION

One *gpustaged* owns the memory and the copying for one GPU. It drains each
feed's slots into a ring on the GPU, holds buffers, and runs transfers. The
programs that read may be slow, crash or be replaced while acquisition goes on.

It stays in the foreground and logs to standard error. Under systemd, as
_gpustaged.service_ or _gpustaged@NAME.service_, its feeds and buffers survive a
crash or a restart, but not a stop.

Whoever may connect to its sockets can read and write the feeds and the named
buffers.

# OPTIONS

@OPTIONS@

# SIGNALS

*SIGHUP*
	Read the config again. A bad one changes nothing, and shows in
	*gpustagectl status*.

*SIGTERM*, *SIGINT*
	Stop.

# FILES

_DIR/control_
	The nng socket for requests in JSON.

_DIR/descriptors_
	The socket over which clients get shared memory.

# EXIT STATUS

0 after a clean stop, 2 if the command line is wrong, and 1 for any other
failure, such as a bad config.

# EXAMPLES

A private daemon on a machine without a GPU:

```
export GPUSTAGE_RUNTIME_DIR=$XDG_RUNTIME_DIR/gpustage
gpustaged --gpu host &
```

# SEE ALSO

*gpustagectl*(1), *gpustage.conf*(5), *gpustage*(3)

In the documentation folder, _operations.md_ covers running it as a service.
