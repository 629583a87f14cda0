# Everything that a build from source needs, from conda-forge and with no root. The README has the steps.
name: ckptdb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - pip
  - numpy
  - gcc
  - gxx
  - binutils
  - sysroot_linux-64=2.28  # So that what is built runs on the C library of older clusters too.
  - cmake
  - ninja
  - cli11
  - flatbuffers
  - fmt
  - isa-l
  - libhwy
  - lmdb=0.9
  - nlohmann_json
  - snappy
  - xxhash
  - zstd
