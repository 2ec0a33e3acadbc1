#!/bin/sh
# clone.sh FOLDER: a program builds on a fresh clone, with no step before it.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

need "${CC%% *}"
need_clone
check "git clone" clone_to dnn
cp dnn/examples/consumer/main.c .
check "the consumer" consumer_runs "$work/dnn" -Idnn -pthread -lm
finish
