"use strict";

document.getElementById("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};

for (const header of document.querySelectorAll(".sortable th")) {
  header.onclick = () => {
    const body = header.closest("table").tBodies[0];
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of header.parentNode.children) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[header.cellIndex].textContent;
    const value = (row) => (parseFloat(text(row)) || 0) * (text(row).endsWith(" min") ? 60 : 1);
    const order = header.classList.contains("number")
      ? (a, b) => value(a) - value(b)
      : (a, b) => text(a).localeCompare(text(b), "en", { numeric: true });
    body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
  };
}

for (const figure of document.querySelectorAll("figure")) {
  const drawing = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const [href, download] = [`data:image/svg+xml,${encodeURIComponent(drawing)}`, `${figure.dataset.name}.svg`];
  figure.append(Object.assign(document.createElement("a"), { href, download, textContent: "Save as SVG" }));
}

// More rows than this would only slow the page down; the filters reach the rest.
const SHOWN = 300;

for (const box of document.querySelectorAll(".errors")) {
  const { subtasks, items, runs } = JSON.parse(box.querySelector("script").textContent);
  const [run, subtask, lang, search] = box.querySelectorAll("select, input");
  const languages = new Set(Object.values(items).map((item) => item.lang).filter(Boolean));
  run.append(...runs.map(([name]) => new Option(name)));
  subtask.append(...subtasks.map(([name]) => new Option(name)));
  lang.append(new Option("all", ""), ...[...languages].sort().map((code) => new Option(code)));

  const show = () => {
    const labels = subtasks[subtask.selectedIndex][1];
    const verdict = (hard, soft) => [
      hard.map((at) => labels[at]).join(", "),
      soft.flatMap((weight, at) => (weight > 0 ? [`${labels[at]} ${weight.toFixed(2)}`] : [])).join("\n"),
    ];
    const rows = runs[run.selectedIndex][1]
      .filter(([id, at]) => at === subtask.selectedIndex && [items[id].lang, ""].includes(lang.value))
      .map(([id, at, hard, soft]) => [[items[id].id], [items[id].text], verdict(...items[id].gold[at]), verdict(hard, soft)])
      .filter((cells) => cells.some(([text]) => text.toLowerCase().includes(search.value.toLowerCase())));
    box.querySelector("output").value = `${rows.length} wrong` + (rows.length > SHOWN ? `, ${SHOWN} shown` : "");
    const body = box.querySelector("tbody");
    body.replaceChildren();
    for (const cells of rows.slice(0, SHOWN)) {
      const row = body.insertRow();
      for (const [text, detail] of cells) {
        const small = Object.assign(document.createElement("small"), { textContent: detail ? `\n${detail}` : "" });
        row.insertCell().append(text, small);
      }
    }
  };
  box.oninput = show;
  show();
}
