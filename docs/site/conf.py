"""Sphinx's settings. pages.py writes its sources."""

project = html_title = "Calibrant"
extensions = ["myst_parser"]

# These read Markdown as GitHub does.
myst_heading_anchors = 3
myst_fence_as_directive = ["math"]
# For the links into the C++ reference, which Sphinx does not know.
myst_enable_extensions = ["attrs_inline"]
highlight_language = "text"

html_theme = "furo"
html_show_copyright = html_show_sphinx = html_copy_source = False
html_static_path = ["static", "../../build/docs/static"]
html_css_files = ["katex/katex.min.css", "manual.css"]
html_js_files = ["katex/katex.min.js", "katex/contrib/auto-render.js"]
# KaTeX takes the place of MathJax, which Sphinx would load from a network.
mathjax_path = "equations.js"

add_module_names = False
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 88
