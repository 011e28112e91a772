#!/usr/bin/env bash
# Builds the manual and the reference as a site in build/site, which loads nothing from a network.
# It fails on a public name that has no documentation, and on a dead link.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=cmake/packages.sh
source cmake/packages.sh

need python3 python3-venv doxygen doxygen-awesome-css libjs-katex
work=build/docs
[[ -x $work/venv/bin/pip ]] || python3 -m venv $work/venv
export PATH=$PWD/$work/venv/bin:$PATH
pip install --quiet --no-compile --disable-pip-version-check --requirement docs/site/requirements.txt

rm -rf $work/{cpp,source,static,xml} build/site
mkdir -p $work/static/katex/contrib
cp -RL /usr/share/javascript/katex/{fonts,katex.min.css,katex.min.js} $work/static/katex
cp -L /usr/share/javascript/katex/contrib/auto-render.js $work/static/katex/contrib

doxygen docs/site/Doxyfile
python -B docs/site/pages.py
sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site --doctree-dir $work/trees \
  $work/source build/site
cp -R $work/cpp build/site
lychee --offline --include-fragments --no-progress build/site
echo "Open build/site/index.html"
