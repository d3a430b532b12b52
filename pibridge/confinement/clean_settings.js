// Loaded into a worker's Node programs. Yarn reads the settings in every folder above the project,
// whatever HOME says, and stops at one that it may not read. So it is given the clean copy.
const fs = require("fs");

const copies = JSON.parse(process.env.PIBRIDGE_SETTINGS || "{}");
for (const [owner, name] of [[fs, "readFile"], [fs, "readFileSync"], [fs.promises, "readFile"]]) {
  const original = owner[name];
  owner[name] = (path, ...rest) => original((typeof path === "string" && path[0] === "/" && copies[path]) || path, ...rest);
}
