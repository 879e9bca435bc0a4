ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(srcdir)/include -I$(srcdir)/prov/lazyverbs
AM_CFLAGS = $(WARNING_FLAGS)
AM_CXXFLAGS = $(WARNING_FLAGS) $(SANITIZER_FLAGS) -pthread -fvisibility=hidden

noinst_PROGRAMS =
noinst_LTLIBRARIES =
units =
CLEANFILES = $(units)
EXTRA_DIST = autogen.sh docs prov scripts tests

include prov/lazyverbs/Makefile.include
include examples/Makefile.include
include bench/Makefile.include
include tests/Makefile.include

# All C++ in the directory a/b is compiled as units/a-b.cpp, which is rewritten only if it changes.
$(units): look-for-new-files
	@$(MKDIR_P) units && directory=`basename $@ .cpp | tr - /` && \
	  (cd $(srcdir) && scripts/lib/unite $$directory) >$@.new && \
	  if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
look-for-new-files:
.PHONY: look-for-new-files
