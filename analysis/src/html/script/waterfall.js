// One call, with the functions around it and its waits and bios, each a bar on the call's own time.

/** @param {SlowCall} call @returns {HTMLElement} */
function waterfall(call) {
  /** @type {Part} */
  const own = { kind: "whole", label: call.op, time_ns: call.time_ns, duration_ns: call.duration_ns, queue_ns: 0 };
  const axis = linearAxis(0, call.duration_ns || 1, decimalStep((call.duration_ns || 1) / 5), showTime);
  const percentAt = (/** @type {number} */ time) => 100 * Math.min(Math.max(axis.share(time - call.time_ns), 0), 1);
  /** @type {(kind: string, from: number, to: number) => HTMLElement} */
  const bar = (kind, from, to) =>
    element("span", { class: `bar ${kind}`, style: `left: ${percentAt(from)}%; width: ${percentAt(to) - percentAt(from)}%` });

  const rows = [...call.functions, own, ...call.parts].map((part) => {
    const [start, issue, end] = [0, part.queue_ns, part.duration_ns].map((offset) => part.time_ns + offset);
    const bars = part.kind === "bio" ? [bar("queue", start, issue), bar("bio", issue, end)] : [bar(part.kind, start, end)];
    return element("tr", {}, [
      element("td", {}, [part.label]),
      element("td", { class: "n" }, [showTime(part.duration_ns)]),
      element("td", { class: "track" }, bars.slice(part.queue_ns ? 0 : -1)),
    ]);
  });
  const ticks = axis.ticks.map(([value, label]) => element("span", { class: "tick", style: `left: ${100 * axis.share(value)}%` }, [label]));
  rows.push(element("tr", {}, [element("td", { colspan: 2 }), element("td", { class: "track" }, ticks)]));

  const lines = [
    `${call.by} ${call.summary}.`,
    call.stack && `From ${call.stack.split(";").reverse().join(" < ")}${call.source ? `, at ${call.source}` : ""}.`,
    call.more && `${showCount(call.more)} shorter waits and bios are left out.`,
  ];
  return element("article", { class: "waterfall", "aria-live": "polite" }, [
    element("h3", {}, [`${call.op} ${call.path}, at ${showTime(call.time_ns, 5)}`]),
    ...lines.filter((line) => line).map((line) => element("p", {}, [String(line)])),
    element("table", {}, [element("tbody", {}, rows)]),
  ]);
}
