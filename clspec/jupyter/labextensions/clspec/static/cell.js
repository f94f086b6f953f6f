// A JupyterLab extension that imports nothing, and so needs no build. It gives a %%clspec cell
// C's highlighting and line numbers, and marks one whose result came from another text.
(() => {
  const decoratedCells = new WeakSet();
  // Each result carries this style too, but a notebook that is not yet trusted drops it.
  const href = new URL("live.css", document.currentScript.src);
  document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));

  function decorateCell(cell, notebook) {
    if (cell.model.type !== "code" || !cell.editor) return;
    const text = cell.model.sharedModel.getSource();
    const isKernel = text.trimStart().startsWith("%%clspec");
    if (isKernel) decoratedCells.add(cell);
    if (!decoratedCells.has(cell)) return;
    cell.model.mimeType = isKernel ? "text/x-c++src" : notebook.codeMimetype;
    if (isKernel && !cell.editor.getOption("lineNumbers")) {
      cell.editor.setOptions({ lineNumbers: true, lineWrap: true });
    }
    const resultSource = cell.node.querySelector(".clspec-saved .clspec-text")?.textContent;
    const normaliseSpace = (source) => source.replace(/\s+/g, " ").trim();
    const withoutNumbers = resultSource?.replace(/^ *\d+/gm, "");
    cell.toggleClass("clspec-edited", Boolean(resultSource) && normaliseSpace(withoutNumbers) !== normaliseSpace(text));
  }

  // Polling twice a second is cheap, and simpler than tracking the lifecycle of every cell.
  function activate(app) {
    setInterval(() => {
      const notebook = app.shell.currentWidget?.content;
      if (notebook?.model?.cells) notebook.widgets.forEach((cell) => decorateCell(cell, notebook));
    }, 500);
  }

  const plugin = { id: "clspec:cell", autoStart: true, activate };
  (window._JUPYTERLAB ??= {}).clspec = {
    init() {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
