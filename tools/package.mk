# The library as one header, as CBLAS libraries, as a command, as an installation and as a tarball.
# docs/installing.md describes them.
PREFIX ?= /usr/local

LIBRARY_HEADERS := $(sort $(filter-out dnn_single.h,$(HEADERS)))
READ_VERSION := sed -n 's/^.define DNN_VERSION_STRING "\(.*\)"/\1/p'
RELEASE := $(shell $(READ_VERSION) dnn.h)
SUMMARY := Deep-learning kernels for CPUs, in C11 headers

.PHONY: single cblas tools install install-cblas uninstall absolute-prefix dist

# ---- One header ----------------------------------------------------------------------------------
define SINGLE_PREFACE
/* dnn_single.h: all of dnn $(RELEASE), joined by `make single`. To change it, edit the separate headers.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #define DNN_CBLAS                     // only if you want cblas_sgemm and its kin from here
 *     #include "dnn_single.h"               // wherever the text below names another header
 *
endef

single: export PREFACE = $(SINGLE_PREFACE)
single: OUTPUT := $(BUILD)/dnn_single.h
## For users: Joins the whole library into build/dnn_single.h.
single:
	@mkdir -p $(BUILD)
	@set -e; trap 'rm -f $(OUTPUT).new' EXIT; trap "exit 1" HUP INT TERM; \
	{ \
		printf '%s\n' "$$PREFACE"; sed 's/^/ * /; s/ $$//' LICENSE; echo ' */'; \
		awk -f tools/join_headers.awk $(LIBRARY_HEADERS); \
	} >$(OUTPUT).new; \
	mv -f $(OUTPUT).new $(OUTPUT)
	@echo "Wrote $(OUTPUT)"

# ---- The CBLAS libraries -------------------------------------------------------------------------
# ops/dnn_cblas.h as a library, for programs that keep their own BLAS header. See docs/cblas.md.
CBLAS_HEADERS := $(filter-out dnn_conv.h,$(wildcard dnn*.h ops/dnn_cblas.h ops/dnn__cblas_*.h))
# DNN_STATIC hides the dnn_ names, so the archive links beside a program's own copy of them.
CBLAS_SOURCE := -DDNN_STATIC -DDNN__CBLAS_API=extern -include ops/dnn_cblas.h -x c /dev/null

## For users: Builds libdnn_cblas.so and libdnn_cblas.a, to link or preload.
cblas: $(BUILD)/libdnn_cblas.so $(BUILD)/libdnn_cblas.a

# Only the shared library asks the loader for the program's other libraries, and exports their setters of
# thread limits. In the archive those names would clash with a static OpenBLAS, MKL or OpenMP.
$(BUILD)/cblas/dnn_cblas_shared.o: CBLAS_DEFINES := -DDNN__CBLAS_SHARED -D_GNU_SOURCE
CBLAS_LOADER := $(if $(filter Linux,$(shell uname -s)),-ldl)

$(BUILD)/cblas/dnn_cblas.o $(BUILD)/cblas/dnn_cblas_shared.o: $(CBLAS_HEADERS) tools/package.mk $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(ARCH) $(CBLAS_DEFINES) -fPIC -c $(CBLAS_SOURCE) -o $@

# These signatures never change, so the soname needs no version. nodelete: the pool's threads outlive
# a dlclose, and so must their code.
$(BUILD)/libdnn_cblas.so: $(BUILD)/cblas/dnn_cblas_shared.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),-z,nodelete $< $(LDLIBS) $(CBLAS_LOADER) -o $@

$(BUILD)/libdnn_cblas.a: $(BUILD)/cblas/dnn_cblas.o
	$(AR) rcs $@ $<

# ---- The command ---------------------------------------------------------------------------------
COMMAND_OBJECTS := $(patsubst tools/dnn/%.c,$(BUILD)/command/%.o,$(wildcard tools/dnn/*.c))

## For users: Builds the command build/dnn, which inspects, runs and times ONNX models.
tools: $(BUILD)/dnn

$(BUILD)/command/%.o: tools/dnn/%.c tools/dnn/command.h $(HEADERS) $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -I. $(CPPFLAGS) $(CFLAGS) $(ARCH) -ffunction-sections -fdata-sections -c $< -o $@

$(BUILD)/dnn: $(COMMAND_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $(if $(CBLAS_LOADER),-Xlinker --gc-sections) $^ $(LDLIBS) -o $@

# ---- Installing ----------------------------------------------------------------------------------
# No file holds PREFIX: each finds the headers from its own place, so an installation can be moved.
define PKG_CONFIG_TEXT
prefix=$${pcfiledir}/../..
includedir=$${prefix}/include

Name: dnn
Description: $(SUMMARY)
Version: $(RELEASE)
Cflags: -I$${includedir}/dnn -pthread
Libs: -pthread -lm
endef

define CMAKE_CONFIG_TEXT
include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET dnn::dnn)
  get_filename_component(_dnn_headers "$${CMAKE_CURRENT_LIST_DIR}/../../../include/dnn" ABSOLUTE)
  add_library(dnn::dnn INTERFACE IMPORTED)
  set_target_properties(dnn::dnn PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "$${_dnn_headers}"
    INTERFACE_LINK_LIBRARIES "Threads::Threads;m")
  unset(_dnn_headers)
endif()
endef

define CMAKE_VERSION_TEXT
# A release stands in for every earlier one, on any architecture, unless a range rules it out.
set(PACKAGE_VERSION "$(RELEASE)")

if(PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION
   OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "INCLUDE" AND PACKAGE_VERSION VERSION_GREATER PACKAGE_FIND_VERSION_MAX)
   OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "EXCLUDE" AND NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION_MAX))
  set(PACKAGE_VERSION_COMPATIBLE FALSE)
else()
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
endef

INSTALLED_LICENSE := share/doc/dnn/LICENSE
INSTALLED_PKG_CONFIG := share/pkgconfig/dnn.pc
INSTALLED_CMAKE := share/cmake/dnn/dnn-config
INSTALLED := $(LIBRARY_HEADERS:%=include/dnn/%) $(INSTALLED_LICENSE) $(INSTALLED_PKG_CONFIG) \
	$(INSTALLED_CMAKE).cmake $(INSTALLED_CMAKE)-version.cmake
INSTALLED_CBLAS := lib/libdnn_cblas.so lib/libdnn_cblas.a
OWN_FOLDERS := include/dnn/ops include/dnn share/doc/dnn share/cmake/dnn

# The destination reaches the shell through the environment, so it may hold spaces and quotes.
install install-cblas uninstall: export ROOT = $(DESTDIR)$(PREFIX)
install install-cblas uninstall: absolute-prefix
rooted = $(addprefix "$$ROOT"/,$(1))

absolute-prefix:
	$(if $(filter /%,$(firstword $(PREFIX))),,$(error PREFIX must be an absolute path, not "$(PREFIX)"))

# Between these two, a recipe writes FILE.new for each FILE. Nothing is replaced until all are whole.
begin_files = set -e; umask 022; mkdir -p $(call rooted,$(sort $(dir $(1)))); \
	trap 'rm -f $(call rooted,$(1:=.new))' EXIT; trap "exit 1" HUP INT TERM
commit_files = for file in $(call rooted,$(1)); do mv -f "$$file.new" "$$file"; done

install: export PKG_CONFIG_FILE = $(PKG_CONFIG_TEXT)
install: export CMAKE_CONFIG_FILE = $(CMAKE_CONFIG_TEXT)
install: export CMAKE_VERSION_FILE = $(CMAKE_VERSION_TEXT)
## For users: Installs the headers under PREFIX, for pkg-config and CMake.
install:
	@$(call begin_files,$(INSTALLED)); \
	for header in $(LIBRARY_HEADERS); do cat $$header >"$$ROOT/include/dnn/$$header.new"; done; \
	cat LICENSE >"$$ROOT/$(INSTALLED_LICENSE).new"; \
	printf '%s\n' "$$PKG_CONFIG_FILE" >"$$ROOT/$(INSTALLED_PKG_CONFIG).new"; \
	printf '%s\n' "$$CMAKE_CONFIG_FILE" >"$$ROOT/$(INSTALLED_CMAKE).cmake.new"; \
	printf '%s\n' "$$CMAKE_VERSION_FILE" >"$$ROOT/$(INSTALLED_CMAKE)-version.cmake.new"; \
	$(call commit_files,$(INSTALLED))
	@printf 'Installed dnn $(RELEASE) in %s\n' "$$ROOT"

## For users: Installs the CBLAS libraries under PREFIX.
install-cblas: cblas
	@$(call begin_files,$(INSTALLED_CBLAS)); \
	for name in $(notdir $(INSTALLED_CBLAS)); do cat $(BUILD)/$$name >"$$ROOT/lib/$$name.new"; done; \
	chmod 755 "$$ROOT/lib/libdnn_cblas.so.new"; \
	$(call commit_files,$(INSTALLED_CBLAS))
	@printf 'Installed libdnn_cblas in %s\n' "$$ROOT/lib"

## For users: Removes what those two installed.
uninstall:
	@rm -f $(call rooted,$(INSTALLED) $(INSTALLED_CBLAS))
	@for folder in $(call rooted,$(OWN_FOLDERS)); do \
		[ ! -d "$$folder" ] || [ -n "$$(ls -A "$$folder")" ] || rmdir "$$folder" || exit; \
	done

# ---- The tarball ---------------------------------------------------------------------------------
# It is the last commit, whatever the user's settings. In a folder of another project's repository,
# git would answer for that project.
GIT_ARCHIVE := git -c tar.umask=022 -c core.autocrlf=false -c core.eol=lf -c core.attributesFile=/dev/null archive

## For users: Writes the last commit as a tarball.
dist:
	@folder=$$(git rev-parse --show-prefix) && [ -z "$$folder" ] || \
		{ echo "make dist: needs git, and a clone of dnn itself" >&2; exit 1; }
	@mkdir -p $(BUILD)
	@set -e; git rev-parse --verify HEAD:dnn.h >/dev/null; \
	name=dnn-$$(git show HEAD:dnn.h | $(READ_VERSION)); tar=$(BUILD)/$$name.new; \
	trap 'rm -f $$tar $$tar.gz' EXIT; trap "exit 1" HUP INT TERM; \
	[ -z "$$(git --no-optional-locks status --porcelain)" ] || \
		echo "make dist: warning: uncommitted changes are left out" >&2; \
	$(GIT_ARCHIVE) --format=tar --prefix=$$name/ HEAD >$$tar; \
	gzip -9 -n <$$tar >$$tar.gz; \
	mv -f $$tar.gz $(BUILD)/$$name.tar.gz; \
	echo "Wrote $(BUILD)/$$name.tar.gz"
