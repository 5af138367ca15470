// Text reaches the document only as text nodes, and the page's policy forbids any other way.

const byId = (id) => document.getElementById(id);

/** A new element. `children` are nodes or texts. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Leaves the children that have not changed, so that a selection in them survives streaming. */
function updateChildren(parent, wanted) {
  const present = [...parent.children];
  wanted.forEach((node, index) => {
    if (index >= present.length) parent.append(node);
    else if (!node.isEqualNode(present[index])) present[index].replaceWith(node);
  });
  for (const node of present.slice(wanted.length)) node.remove();
}

/** Shows a problem above the composer. An empty text hides it. */
function notify(text) {
  setText(byId("notice"), text);
}

function quietButton(label, className, onclick) {
  return element("button", { className: `quiet ${className}`, onclick }, label);
}

function copyButton(getText) {
  // Browsers offer the clipboard only over HTTPS and on loopback.
  if (!navigator.clipboard) return "";
  const button = quietButton("Copy", "copy", async () => {
    try {
      await navigator.clipboard.writeText(getText());
      setText(button, "Copied");
      setTimeout(() => setText(button, "Copy"), 1500);
    } catch (error) {
      notify(`Cannot copy: ${error.message}`);
    }
  });
  return button;
}

