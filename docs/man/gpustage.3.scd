gpustage(3)

# NAME

gpustage - the C library for the feeds, buffers and transfers of gpustaged

# SYNOPSIS

```
#include <gpustage.h>

cc program.c $(pkg-config --cflags --libs gpustage)
```

# DESCRIPTION

@API@

# SEE ALSO

*gpustaged*(8), *gpustagectl*(1)

In the documentation folder, _library.md_ and _transfers.md_ have examples.
