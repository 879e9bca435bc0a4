ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(srcdir)/include -I$(srcdir)/prov/lazyverbs
AM_CFLAGS = $(WARNING_FLAGS)
# Pairing two stores in a vector register takes more instructions than it saves.
AM_CXXFLAGS = $(WARNING_FLAGS) $(SANITIZER_FLAGS) -pthread -fvisibility=hidden -fno-tree-slp-vectorize

noinst_PROGRAMS =
noinst_LTLIBRARIES =
units =
CLEANFILES = $(units)
EXTRA_DIST = .ci .clang-format .clang-tidy LICENSE README.md autogen.sh docs prov scripts tests \
  tools

dist_man_MANS = man/fi_lazyverbs.7 man/lazyverbs-doctor.1

include prov/lazyverbs/Makefile.include
include prov/rxm_alias/Makefile.include
include tools/doctor/Makefile.include
include packaging/Makefile.include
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

# Whole directories are distributed, and bring along what a build has left in them.
dist-hook:
	chmod -R u+w $(distdir)
	find $(distdir) \( -name .deps -o -name .libs -o -name .dirstamp -o -name __pycache__ \
	  -o -name '*.o' -o -name '*.lo' -o -name '*~' \) -prune -exec rm -rf {} +
	cp packaging/lazyverbs.spec $(distdir)
