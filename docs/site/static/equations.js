// Sphinx and Doxygen both leave equations between \[ and \], where KaTeX finds them.
window.addEventListener("load", () => renderMathInElement(document.body));
