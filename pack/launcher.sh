#!/bin/sh
# Runs the command that this file is named after, with the Python that has JAX: $PYTHON, or else python3.
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}

found=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])') || exit 2
if [ "$found" != "@PYTHON@" ]; then
  echo "This pack is for Python @PYTHON@, and $python is $found. Set PYTHON, or pack again with FOR_PYTHON=$found." >&2
  exit 2
fi

export PYTHONPATH="$here/site${PYTHONPATH:+:$PYTHONPATH}"
# A SciPy that is installed stays the one that JAX is measured with.
"$python" -c 'import importlib.util as u; raise SystemExit(not u.find_spec("scipy"))' || PYTHONPATH="$PYTHONPATH:$here/spare"

case $(basename "$0") in
  asv) exec "$python" -P -m asv "$@" ;;
  *) exec "$python" -P -c 'import sys; sys.argv[0] = "asv-jax"; from asv_jax.commands.cli import main; main()' "$@" ;;
esac
