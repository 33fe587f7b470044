// Shows a chart's values for mouse, touch and arrow-key input. The charts themselves need no script.
"use strict";

{
  const cursor = createElement("div", { className: "cursor" });
  const tooltip = createElement("div", { className: "readout", role: "status" });
  let selectedIndex = 0;

  function readChartData(chart) {
    const builds = document.getElementById(`axis-${chart.dataset.axis}`).dataset.builds.split("\n");
    return { builds, rows: chart.dataset.readings.split("\n").map((row) => row.split("\t")) };
  }

  function selectBuild(chart, requested) {
    const { builds, rows } = readChartData(chart);
    selectedIndex = Math.min(Math.max(requested, 0), builds.length - 1);
    const labels = [...chart.querySelectorAll("figcaption span")].map((span) => `${span.textContent}: `);
    const tooltips = rows[selectedIndex].map((text, i) => (labels[i] ?? "") + (text || "not measured"));
    const message = tooltips.join("\n").replaceAll(" ~", ", not measured together with the release before");
    tooltip.textContent = `${builds[selectedIndex]}${labels.length ? "\n" : ": "}${message}`;
    const [frame, plot] = [chart, chart.querySelector(".plot")].map((node) => node.getBoundingClientRect());
    const left = plot.left - frame.left + (plot.width * (selectedIndex + 0.5)) / builds.length;
    const height = chart.querySelector(".plot > svg").getAttribute("height");
    cursor.style.cssText = `left: ${left}px; top: ${plot.top - frame.top}px; height: ${height}px`;
    if (tooltip.parentElement !== chart) chart.append(cursor, tooltip);
  }

  function hideTooltip() {
    cursor.remove();
    tooltip.remove();
  }

  for (const chart of document.querySelectorAll(".chart")) {
    const followPointer = ({ clientX }) => {
      const plot = chart.querySelector(".plot").getBoundingClientRect();
      selectBuild(chart, Math.floor(((clientX - plot.left) / plot.width) * readChartData(chart).builds.length));
    };
    chart.tabIndex = 0;
    chart.addEventListener("pointerdown", followPointer);
    chart.addEventListener("pointermove", followPointer);
    chart.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && hideTooltip());
    chart.addEventListener("focus", () => tooltip.parentElement === chart || selectBuild(chart, Infinity));
    chart.addEventListener("blur", () => tooltip.parentElement === chart && hideTooltip());
    chart.addEventListener("keydown", (event) => {
      const requested = { ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1, Home: 0, End: Infinity }[event.key];
      if (event.key === "Escape") hideTooltip();
      if (requested === undefined) return;
      event.preventDefault();
      selectBuild(chart, requested);
    });
  }
}
