// A camera's settings as a config states them. JSON's strings and numbers are YAML's too.

const isPlainWord = text => /^[a-z_][\w-]*$/i.test(text) && !/^(y|n|yes|no|on|off|true|false|null)$/i.test(text);

// A config fills in ${NAME} in a camera's values, so there it needs an escape.
function flowYaml(value, isEscaped = false) {
  if (Array.isArray(value)) return `[${value.map(own => flowYaml(own, isEscaped)).join(", ")}]`;
  if (typeof value === "object") {
    return `{${Object.entries(value).map(([key, own]) => `${flowYaml(key)}: ${flowYaml(own, isEscaped)}`).join(", ")}}`;
  }
  const text = typeof value === "string" && isPlainWord(value) ? value : JSON.stringify(value);
  return isEscaped ? text.replace(/\$\{\w+\}/g, variable => `$${variable}`) : text;
}

function blockYaml(settings, isEscaped) {
  return Object.entries(settings).flatMap(([key, value]) => {
    if (!BY_NAME.includes(key)) return `${key}: ${flowYaml(value, isEscaped)}`;
    const named = Object.entries(value).map(([name, own]) => `  ${flowYaml(name)}: ${flowYaml(own, isEscaped)}`);
    return named.length ? [`${key}:`, ...named] : [];
  });
}

// A config of this camera alone: its own settings, below those that the top level gives it.
function cameraYaml(draft) {
  const {name, shared, withheld = []} = draft.camera;
  return `${[
    ...blockYaml({...shared, alerts: draft.sharedAlerts}, false),
    "cameras:",
    `  ${flowYaml(name)}:`,
    "    url: URL  # put the camera's own here",
    ...withheld.length ? [`    # Add what it has and the page does not show: ${withheld.join(", ")}.`] : [],
    ...blockYaml(draft.settings, true).map(line => `    ${line}`),
  ].join("\n")}\n`;
}
