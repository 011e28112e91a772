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

# hooks.py adds everything under $work/extra to the site.
rm -rf $work/{extra,xml}
mkdir -p $work/extra/{assets/katex/contrib,cpp}
cp -RL /usr/share/javascript/katex/{fonts,katex.min.css,katex.min.js} $work/extra/assets/katex
cp -L /usr/share/javascript/katex/contrib/auto-render.js $work/extra/assets/katex/contrib

doxygen docs/site/Doxyfile
mkdocs build --strict --config-file docs/site/mkdocs.yml
lychee --offline --include-fragments --no-progress --exclude-path 404.html build/site
echo "Open build/site/index.html. To search it too, serve it: python3 -m http.server -d build/site"
