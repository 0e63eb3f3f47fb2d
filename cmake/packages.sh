# The Debian packages that Spool needs, and how ./run and .ci/run install them.

library_packages=(g++ cmake ninja-build libfmt-dev libhwy-dev nlohmann-json3-dev zlib1g-dev
  libzip-dev libfast-float-dev libeigen3-dev libprotozero-dev libdlpack-dev libcli11-dev)
if [ "$(uname -m)" = x86_64 ]; then library_packages+=(libxbyak-dev); fi
test_packages=(doctest-dev python3 graphviz libopenmpi-dev openmpi-bin)

apt_offers() { [ -n "$(apt-cache madison "$1" 2>/dev/null)" ]; }

# Sets `missing` to those of the packages that are not installed, and `offered` to those of them that apt has.
find_missing() {
  local package
  missing=() offered=()
  for package in "$@"; do
    if [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ]; then continue; fi
    missing+=("$package")
    if apt_offers "$package"; then offered+=("$package"); fi
  done
}

# A package that this release of Debian or Ubuntu lacks is passed over. CMake then fetches the
# library, or says what it needs.
install_packages() {
  if ! command -v apt-get >/dev/null; then return; fi
  local missing offered as_root=()
  find_missing "$@"
  if [ ${#missing[@]} = 0 ]; then return; fi
  if [ "$(id -u)" != 0 ]; then as_root=(sudo); fi
  # If apt offers not even g++, it has no list of packages yet.
  if [ ${#offered[@]} = 0 ] && apt_offers g++; then
    echo "This system has no package for: ${missing[*]}" >&2
    return
  fi

  echo "Installing: ${missing[*]}" >&2
  if ! { "${as_root[@]}" apt-get update -qq && find_missing "$@" &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${offered[@]}"; } >&2; then
    if [ ${#offered[@]} != 0 ]; then missing=("${offered[@]}"); fi
    echo "That failed. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    return 1
  fi
}

# Fails, with the command that installs them, unless the programs that build Spool are there.
require_tools() {
  local tool
  for tool in "${CXX:-c++}" cmake ninja; do
    if command -v "${tool%% *}" >/dev/null; then continue; fi
    cat >&2 <<END
$tool was not found. Spool needs a C++20 compiler, CMake 3.22, Ninja, zlib and libzip. As root, run:
  Fedora:    dnf install gcc-c++ cmake ninja-build zlib-devel libzip-devel
  openSUSE:  zypper install gcc-c++ cmake ninja zlib-devel libzip-devel
  Arch:      pacman -S gcc cmake ninja zlib libzip
END
    return 1
  done
}

# install_cudnn_frontend PIP BUILD puts the headers of NVIDIA's cudnn-frontend where that build looks.
install_cudnn_frontend() {
  if [ -d "$2/cudnn-frontend/include" ]; then return; fi
  "$1" install --quiet --no-deps --target "$2/cudnn-frontend" nvidia-cudnn-frontend==1.18.0
}
