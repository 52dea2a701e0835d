// Space plays and pauses, and the left and right arrows move in time, wherever the focus is.

const STEPS = 200; // across the charts
const ARROWS = { ArrowLeft: -1, ArrowRight: 1 };

export function listenForKeys(clock) {
  // Words that are being typed need both.
  const taken = ({ target, altKey, ctrlKey, metaKey }) => altKey || ctrlKey || metaKey || (target.type === "search" && target.value !== "");
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (taken(event)) return;
    if (key === " ") {
      event.preventDefault();
      if (!event.repeat) clock.toggle();
    } else if (key in ARROWS) {
      if (target.type !== "number") event.preventDefault(); // whose caret still has to move
      clock.seek(clock.time + (ARROWS[key] * (event.shiftKey ? 10 : 1) * (clock.to - clock.from)) / STEPS);
    } else if (key === "Enter" && target.type === "checkbox") {
      target.click(); // in place of Space
    }
  });
  // A button is pressed as Space comes up.
  addEventListener("keyup", (event) => event.key === " " && !taken(event) && event.preventDefault());
}
