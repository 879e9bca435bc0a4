# LV_MISSING(WHAT, DEBIAN-PACKAGE, RPM-PACKAGE, [OTHER-REMEDY])
AC_DEFUN([LV_MISSING],
  [AC_MSG_ERROR([$1 is missing: install $2 (Debian, Ubuntu) or $3 (RHEL, SUSE)$4])])

# LV_REQUIRE_LIBRARY(HEADER, LIBRARY, SYMBOL, WHAT, DEBIAN-PACKAGE, RPM-PACKAGE, [OTHER-REMEDY])
# Checks only: each program names its own libraries.
AC_DEFUN([LV_REQUIRE_LIBRARY], [
  AC_CHECK_HEADER([$1], [], [LV_MISSING([$4], [$5], [$6], [$7])])
  AC_CHECK_LIB([$2], [$3], [:], [LV_MISSING([$4], [$5], [$6], [$7])])
])

AC_DEFUN([LV_CHECK_CXX20], [
  CXX="$CXX -std=c++20"
  AC_LANG_PUSH([C++])
  AC_MSG_CHECKING([whether $CXX compiles C++20])
  AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <bit>
                       #include <source_location>
                       #include <span>]], [[return std::bit_cast<int>(0.0F);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     LV_MISSING([a C++20 compiler (g++ 11 or later)], [g++], [gcc-c++])])
  AC_LANG_POP([C++])
])

# Sets FABRIC_LIBS, and puts the chosen libfabric first on the search paths.
AC_DEFUN([LV_CHECK_LIBFABRIC], [
  AC_ARG_WITH([libfabric],
    [AS_HELP_STRING([--with-libfabric=PREFIX], [build against the libfabric installed in PREFIX])])
  FABRIC_LIBS=-lfabric
  AS_CASE([$with_libfabric],
    [no], [AC_MSG_ERROR([lazyverbs is a libfabric provider and cannot be built without it])],
    [""|yes], [],
    [AS_IF([test -f "$with_libfabric/include/rdma/fabric.h"], [],
       [AC_MSG_ERROR([--with-libfabric: $with_libfabric has no include/rdma/fabric.h])])
     lv_fabric_prefix=`cd "$with_libfabric" && pwd`
     lv_fabric_libdir=$lv_fabric_prefix/lib
     AS_IF([test -f "$lv_fabric_prefix/lib64/libfabric.so"],
       [lv_fabric_libdir=$lv_fabric_prefix/lib64])
     # -isystem /usr/include would break the C++ library's #include_next.
     AS_IF([test "$lv_fabric_prefix" != /usr], [
       CPPFLAGS="-isystem $lv_fabric_prefix/include $CPPFLAGS"
       LDFLAGS="-L$lv_fabric_libdir -Wl,-rpath,$lv_fabric_libdir $LDFLAGS"])])
  AC_SUBST([FABRIC_LIBS])

  LV_REQUIRE_LIBRARY([rdma/providers/fi_prov.h], [fabric], [fi_param_define], [libfabric],
    [libfabric-dev], [libfabric-devel], [, or pass --with-libfabric=PREFIX])
  AC_MSG_CHECKING([whether libfabric is 1.17 or later])
  AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <rdma/fabric.h>
                       #if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) < FI_VERSION(1, 17)
                       #error too old
                       #endif]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     LV_MISSING([libfabric 1.17 or later], [libfabric-dev], [libfabric-devel],
       [, or pass --with-libfabric=PREFIX])])
])

AC_DEFUN([LV_WARNING_FLAGS], [
  AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
  WARNING_FLAGS="-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla"
  AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
  AC_SUBST([WARNING_FLAGS])
])

AC_DEFUN([LV_SANITIZER_FLAGS], [
  AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers=LIST],
      [build the provider and its tests with -fsanitize=LIST (default: address,undefined)])])
  AS_CASE([$enable_sanitizers],
    [""|no], [enable_sanitizers=],
    [yes], [enable_sanitizers=address,undefined])
  AS_IF([test -n "$enable_sanitizers"],
    [SANITIZER_FLAGS="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
  AC_SUBST([SANITIZER_FLAGS])
])

# A program may bring a libstdc++ older than the compiler's, so the plugin gets a copy of its own,
# which exports.map hides. libtool names the runtime itself, and so defeats -static-libstdc++.
AC_DEFUN([LV_STATIC_RUNTIME], [
  AC_ARG_ENABLE([static-runtime],
    [AS_HELP_STRING([--disable-static-runtime],
      [link the plugin with the shared libstdc++ (default: only under a sanitizer, or if there is
       no static one)])])
  AS_IF([test "$enable_static_runtime" = yes && test -n "$enable_sanitizers"],
    [AC_MSG_ERROR([--enable-static-runtime: the sanitizers need the shared libstdc++])])
  AS_IF([test "$enable_static_runtime" != no && test -z "$enable_sanitizers"], [
    AC_MSG_CHECKING([whether a plugin can hold its own libstdc++])
    AC_LANG_PUSH([C++])
    lv_saved_flags=$CXXFLAGS
    CXXFLAGS="$CXXFLAGS -fPIC -shared -static-libstdc++"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <stdexcept>]], [[throw std::runtime_error("");]])],
      [AS_CASE([" $postdeps_CXX "], [*" -lstdc++ "*], [lv_static=yes], [lv_static=no])],
      [lv_static=no])
    CXXFLAGS=$lv_saved_flags
    AC_LANG_POP([C++])
    AC_MSG_RESULT([$lv_static])
    AS_IF([test "$lv_static" = yes],
      [postdeps_CXX=`echo "$postdeps_CXX" | sed 's/-lstdc++/-l:libstdc++.a/g'`],
      [test "$enable_static_runtime" = yes],
      [LV_MISSING([a static libstdc++], [g++], [libstdc++-static])],
      [AC_MSG_WARN([without libstdc++.a, a program with an older libstdc++ cannot load the plugin])])
  ])
])
