ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/prov/lazyverbs
AM_CFLAGS = $(WARNING_FLAGS)
AM_CXXFLAGS = $(WARNING_FLAGS) $(SANITIZER_FLAGS) -pthread -fvisibility=hidden

noinst_PROGRAMS =
noinst_LTLIBRARIES =
CLEANFILES =
EXTRA_DIST = autogen.sh docs scripts

include prov/lazyverbs/Makefile.include
include examples/Makefile.include
include bench/Makefile.include
include tests/Makefile.include
