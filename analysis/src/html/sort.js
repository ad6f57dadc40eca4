// Sorts a table by the column whose title is clicked, or chosen with Enter.
const UNITS = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40, PiB: 2 ** 50, us: 1e3, ms: 1e6, s: 1e9 };

function amount(text) {
  const [number, unit] = text.replace(/[,%<>]/g, "").split(" ");
  return (Number(number) || 0) * (UNITS[unit] ?? 1);
}

function sortBy(title) {
  const body = title.closest("table").tBodies[0];
  const isNumber = title.classList.contains("n");
  const descending = title.ariaSort ? title.ariaSort === "ascending" : isNumber;
  for (const other of title.parentNode.cells) other.ariaSort = null;
  title.ariaSort = descending ? "descending" : "ascending";
  const text = (row) => row.cells[title.cellIndex].textContent;
  const compare = (a, b) => (isNumber ? amount(text(a)) - amount(text(b)) : text(a).localeCompare(text(b)));
  body.append(...[...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b))));
}

for (const title of document.querySelectorAll(".sortable th")) {
  title.tabIndex = 0;
  title.addEventListener("click", () => sortBy(title));
  title.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(title));
}
