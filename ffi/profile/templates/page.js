for (const table of document.querySelectorAll("table")) {
  const headers = table.querySelectorAll("th[title]");
  for (const header of headers) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.onclick = () => {
      const body = table.tBodies[0];
      const value = (row) => Number(row.cells[header.cellIndex].dataset.value);
      body.append(...[...body.rows].sort((a, b) => value(b) - value(a)));
      for (const each of headers) each.ariaSort = each === header ? "descending" : null;
    };
  }
}

const flame = document.getElementById("flame");
if (flame) {
  flame.append(document.getElementById("flame-parts").content);
  const [graph, details, choice] = ["div", "output", "select"].map((tag) => flame.querySelector(tag));
  const colors = getComputedStyle(flame);
  const draw = () => {
    // Read afresh, as the graph writes its zoom into the data.
    const flames = JSON.parse(document.getElementById("flames").textContent);
    const chart = d3
      .flamegraph()
      .width(graph.clientWidth)
      .cellHeight(22)
      .inverted(true)
      .transitionDuration(0)
      .resetHeightOnZoom(true)
      .minFrameSize(1)
      .sort((a, b) => b.data.value - a.data.value)
      .setLabelHandler((frame) => frame.data.details)
      .setColorMapper((frame) => colors.getPropertyValue("--" + frame.data.kind))
      .setDetailsElement(details);
    graph.replaceChildren();
    d3.select(graph).datum(flames[choice?.selectedIndex ?? 0]).call(chart);
  };
  choice?.addEventListener("change", draw);
  addEventListener("resize", draw);
  draw();
}
