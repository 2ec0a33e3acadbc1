#!/bin/sh
# Installs the libraries that dnnbench compares against into the folder given, from conda-forge.
set -eu
prefix=${1:?usage: install.sh FOLDER}

for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
        exec "$tool" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge \
            'onednn=3.13.*=*omp*' '_openmp_mutex=*=*llvm' 'openblas=*=*pthreads*' \
            mkl mkl-include libxsmm=1.17
    fi
done
echo "the peers come from conda-forge: install micromamba, mamba or conda first" >&2
exit 1
