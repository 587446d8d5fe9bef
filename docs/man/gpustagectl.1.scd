gpustagectl(1)

# NAME

gpustagectl - watch, feed, record and manage gpustaged

# SYNOPSIS

*gpustagectl* [*--runtime-dir* _DIR_] _COMMAND_ [_OPERAND_...] [_OPTION_...]

# DESCRIPTION

*gpustagectl* is an ordinary client of *gpustaged*(8). Sizes are 65536, 64K or
1.5G, always in powers of 1024.

# OPTIONS

*-d, --runtime-dir* _DIR_
	The daemon's directory. It may also follow the command.

*-h, --help*
	List the commands or, after a command, explain it.

*--version*
	Print the version.

# COMMANDS

@COMMANDS@

# ENVIRONMENT

*GPUSTAGE_RUNTIME_DIR*
	The daemon's directory, unless the option names one. With neither, it is
	that of the one running service.

*NO_COLOR*
	If it is not empty, *top* uses no colour.

# EXIT STATUS

*0*
	Success.

*1*
	The command failed, or *--check* found something wrong.

*2*
	The command line is wrong.

*3*
	No daemon runs.

# EXAMPLES

Send a test pattern through a new feed, and check every byte:

```
gpustagectl feed add test readers=check
gpustagectl verify test --reader check &
gpustagectl generate test --bytes 1G
gpustagectl status
```

# SEE ALSO

*gpustaged*(8), *gpustage.conf*(5), *gpustage*(3)

In the documentation folder, _monitoring.md_ explains every field of *status*.
