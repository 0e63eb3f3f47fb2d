# The Debian packages that Spool needs, and how ./run and .ci/run install them.

library_packages=(g++ cmake ninja-build libfmt-dev libhwy-dev nlohmann-json3-dev zlib1g-dev
  libzip-dev libfast-float-dev libcli11-dev)
if [ "$(uname -m)" = x86_64 ]; then library_packages+=(libxbyak-dev); fi
test_packages=(doctest-dev python3 graphviz libopenmpi-dev openmpi-bin)

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not a Debian system, so nothing is installed. Spool needs the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  if [ ${#missing[@]} = 0 ]; then return; fi

  echo "Installing: ${missing[*]}" >&2
  if [ "$(id -u)" != 0 ]; then as_root=(sudo); fi
  if ! { "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"; } >&2; then
    echo "That failed. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
}
