# Sourced by the other scripts: makes a virtual environment, and installs twinstep with the
# extras in $1. TWINSTEP_VENV chooses the folder and PYTHON the interpreter.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${TWINSTEP_VENV:-.venv}
[ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
source "$venv/bin/activate"
installed="$venv/installed-$1.toml"
if ! cmp -s pyproject.toml "$installed"; then
  echo "Installing twinstep[$1] into $venv"
  pip install --quiet --editable ".[$1]"
  cp pyproject.toml "$installed"
fi
