# build.sh runs this. hooks.py adds the pages, and takes the navigation from docs/README.md.
site_name: Calibrant
docs_dir: static
site_dir: ../../build/site
use_directory_urls: false
hooks: [hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra: {generator: false}
extra_css: [assets/katex/katex.min.css, assets/manual.css]
extra_javascript: [assets/katex/katex.min.js, assets/katex/contrib/auto-render.js, assets/equations.js]

validation:
  links: {absolute_links: warn, anchors: warn, not_found: warn, unrecognized_links: warn}
not_in_nav: "*"

# These read Markdown as GitHub does: its anchors, and its two forms of equation.
markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: math
          class: arithmatex
          format: !!python/object/apply:pymdownx.arithmatex.arithmatex_fenced_format {kwds: {mode: generic}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../../python]
          options:
            extensions:
              - griffe_sphinx
              - griffe_inherited_docstrings
              - python_names.py
            allow_inspection: false
            docstring_style: null
            filters: public
            heading_level: 1
            inherited_members: true
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_symbol_type_toc: true
