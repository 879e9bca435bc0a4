AC_PREREQ([2.69])
m4_define([lv_version], m4_esyscmd_s([
  sed -n "s/.*Version = \(.*\);/\1/p" prov/lazyverbs/util/version.hpp | paste -s -d .]))
AC_INIT([lazyverbs], lv_version[.0])
AC_CONFIG_SRCDIR([prov/lazyverbs/provider.cpp])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

LV_CHECK_CXX20
LV_CHECK_LIBFABRIC
LV_REQUIRE_LIBRARY([infiniband/verbs.h], [ibverbs], [ibv_is_fork_initialized],
  [libibverbs 35 or later], [libibverbs-dev], [rdma-core-devel])
LV_REQUIRE_LIBRARY([rdma/rdma_cma.h], [rdmacm], [rdma_establish],
  [librdmacm], [librdmacm-dev], [rdma-core-devel])

PKG_CHECK_MODULES([CRITERION], [criterion >= 2.4], [have_criterion=yes], [have_criterion=no
  AC_MSG_WARN([Criterion 2.4 is missing, so "make check" will not run: install libcriterion-dev])])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

AC_ARG_VAR([MPICC], [MPI C compiler, for the example job])
AC_CHECK_PROGS([MPICC], [mpicc.openmpi mpicc])
AS_IF([test -z "$MPICC"],
  [AC_MSG_WARN([mpicc is missing, so the MPI example is left out: install libopenmpi-dev])])
AM_CONDITIONAL([HAVE_MPI], [test -n "$MPICC"])

AC_CHECK_HEADER([valgrind/callgrind.h], [have_callgrind=yes], [have_callgrind=no
  AC_MSG_WARN([callgrind.h is missing, so the benchmarks are left out: install valgrind])])
AM_CONDITIONAL([HAVE_CALLGRIND], [test "$have_callgrind" = yes])

AC_CHECK_FUNC([mallinfo2], [],
  [AC_MSG_WARN([mallinfo2 (glibc 2.33) is missing, so the scale benchmark is left out])])
AM_CONDITIONAL([HAVE_MALLINFO2], [test "$ac_cv_func_mallinfo2" = yes])

LV_WARNING_FLAGS
LV_SANITIZER_FLAGS
LV_STATIC_RUNTIME

AC_CONFIG_FILES([Makefile packaging/lazyverbs.spec])
AC_OUTPUT
