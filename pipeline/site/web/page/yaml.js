// A camera's settings as a config states them. JSON's strings and numbers are YAML's too.

const isPlainWord = text => /^[a-z_][\w-]*$/i.test(text) && !/^(y|n|yes|no|on|off|true|false|null)$/i.test(text);

function flowYaml(value) {
  if (Array.isArray(value)) return `[${value.map(flowYaml).join(", ")}]`;
  if (typeof value === "object") {
    return `{${Object.entries(value).map(([key, own]) => `${flowYaml(key)}: ${flowYaml(own)}`).join(", ")}}`;
  }
  return typeof value === "string" && isPlainWord(value) ? value : JSON.stringify(value);
}

function cameraYaml(name, settings) {
  const lines = ["cameras:", `  ${flowYaml(name)}:`, "    url: URL  # put the camera's own here"];
  for (const [key, value] of Object.entries(settings)) {
    if (!BY_NAME.includes(key)) lines.push(`    ${key}: ${flowYaml(value)}`);
    else if (Object.keys(value).length) {
      lines.push(`    ${key}:`, ...Object.entries(value).map(([own, one]) => `      ${flowYaml(own)}: ${flowYaml(one)}`));
    }
  }
  return `${lines.join("\n")}\n`;
}
