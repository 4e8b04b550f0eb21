// Gradio's filled box takes no drop, so it is emptied and then given the file.
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  const box = event.target.closest(".date"), { files } = event.dataTransfer;
  if (!box || !files.length || box.querySelector("input[type=file]")) return;
  new MutationObserver((_, observer) => {
    const input = box.querySelector("input[type=file]");
    if (!input) return;
    observer.disconnect();
    Object.assign(input, { files }).dispatchEvent(new Event("change", { bubbles: true }));
  }).observe(box, { childList: true, subtree: true });
  box.querySelector(".icon-button").click();
});
// Nothing ever empties the question's box. The next question is typed over the last.
document.addEventListener("keydown", ({ key, isComposing, target }) => {
  if (key === "Enter" && !isComposing && target.matches("#question input")) target.select();
});
