gpustage.conf(5)

# NAME

gpustage.conf - the feeds and limits of gpustaged

# DESCRIPTION

The file has lines of _key_ = _value_. The daemon's keys stand first, or under
*[daemon]*. Each *[feed* _NAME_*]* starts a feed, and *gpustagectl feed add*
takes the same keys.

A # or ; starts a comment at the beginning of a line or after a space. Sizes are
65536, 64K or 1.5G, always in powers of 1024. Names have up to 63 letters,
digits and "\_-.".

*gpustaged --config* _FILE_ *--check-config* checks a file without a GPU.

# KEYS

Each heading names the page of the documentation folder that says more.

@KEYS@

# EXAMPLE

```
gpu = 0

[feed adc0]
source = push
page-size = 64K
slots = 10
slot-memory = gpu
ring-size = 1G
readers = archive
```

# SEE ALSO

*gpustaged*(8), *gpustagectl*(1)
