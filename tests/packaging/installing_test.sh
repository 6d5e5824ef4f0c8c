#!/bin/bash
# Each way to install gives a troupe that trains outside the checkout.
# shellcheck source=tests/packaging/support.sh
source "$(dirname "$0")/support.sh"

# works_in PREFIX
works_in() {
  local troupe=$1/bin/troupe share=$1/share/troupe
  expect "$("$build/troupe" --version)" "$troupe" --version
  expect '*Apache License*' cat "$share/LICENSE"
  [[ -f $share/docs/installing.md && -f $1/share/bash-completion/completions/troupe ]] ||
    fail "the manual or the completion is missing"
  "$troupe" launch "$share/cluster-configs/local.toml" "$share/examples/tiny-shakespeare.toml" \
    run.dir=out run.device=cpu "data.train=$share/README.md,$share/docs/settings.md" \
    model.layers=1 train.stop_at=2
  expect '*"step":2,*' "$troupe" ckpt ls out --json
}

test_tree() {
  # By components, which spares build/install_manifest.txt of a real install.
  local component
  for component in program cuda development; do
    cmake --install "$build" --prefix first --component $component >/dev/null
  done
  mv first 'moved here'
  works_in "$PWD/moved here"

  cp -r 'moved here/share/troupe/examples/custom' .
  cmake -S custom -B custom/build "-DCMAKE_PREFIX_PATH=$PWD/moved here" \
    -G "$(sed -n 's/^CMAKE_GENERATOR:INTERNAL=//p' "$build/CMakeCache.txt")"
  cmake --build custom/build
  custom/build/custom_troupe train run.dir=own run.device=cpu model.hparams=shallow_tiny \
    data.problem=sort_digits train.stop_at=1
  expect '*name = "shallow"*' cat own/config.toml
  expect "$PWD/moved here/lib/troupe/libtroupe_cuda.so" readlink custom/build/libtroupe_cuda.so
}

test_deb() {
  needs dpkg-deb dpkg-shlibdeps file
  cpack --config "$build/CPackConfig.cmake" -B . -D CPACK_DEBIAN_COMPRESSION_TYPE=zstd
  expect '*openmpi-bin*libcaf*libdnnl*' dpkg-deb --field troupe_*.deb Depends
  expect 'troupe (= *libcaf-dev*' dpkg-deb --field troupe-dev_*.deb Depends
  [[ $(dpkg-deb --field troupe_*.deb Depends) != *cuda* ]] || fail "troupe depends on CUDA"
  dpkg-deb --extract troupe_*.deb root
  [[ ! -e root/usr/lib/troupe/libtroupe_cuda.so ]] || fail "the module is not apart"
  works_in "$PWD/root/usr"
}

test_tarball() {
  needs patchelf dpkg-query
  "$source_dir/packaging/make-tarball" "$build" . program
  tar -xf troupe-*.tar.gz
  mv troupe-*/ 'moved here'
  local library lib="$PWD/moved here/lib/troupe" notices="moved here/share/doc/troupe/notices"
  works_in "$PWD/moved here"

  # It takes the site's libraries from the site, and all others that it names from itself.
  for library in $(patchelf --print-needed "$lib/troupe"); do
    case $library in
      ld-linux* | lib[cmz].so* | libgcc_s.* | libstdc++.* | libssl.* | libcrypto.* | libmpi.*)
        [[ ! -e $lib/$library ]] || fail "it carries $library"
        ;;
      *) expect "*$library => $lib/$library *" ldd "$lib/troupe" ;;
    esac
  done
  local notice
  for library in "$lib"/*.so*; do
    notice=$(awk -v "name=${library##*/}:" '$1 == name { print $2 }' "$notices/program-libraries.txt")
    [[ -f $notices/$notice ]] || fail "$library has no notice"
  done
}

"test_$2"
