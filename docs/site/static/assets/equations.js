// MkDocs and Doxygen both leave equations between \( \) and \[ \], which KaTeX finds by itself.
document.addEventListener("DOMContentLoaded", () => renderMathInElement(document.body));
