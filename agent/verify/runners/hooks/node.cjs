// Every Node of a test run loads this first. In Jest, Vitest and Mocha it asks for a report.
'use strict';
const fs = require('fs');
const path = require('path');

const RUNS_NO_TESTS = /^(-h|--help|--version|--listTests|--showConfig|--clearCache|--init|--list-.*)$/;

function startReport(runner) {
  const report = path.join(process.env.KIMI_AGENT_REPORTS, `${Date.now()}-${process.pid}.${runner}`);
  delete process.env.KIMI_AGENT_REPORTS;
  fs.writeFileSync(report, '');
  if (process.env.KIMI_AGENT_GO_ON) {
    process.on('exit', () => process.reallyExit(0));
  }
  return report;
}

// The options, without those that stop a run at its first failure.
function withoutBail(words) {
  const isBail = (word) => /^(-b|--bail)(=|$)/.test(word || '');
  return words.filter((word, i) => !isBail(word) && !(/^\d+$/.test(word) && isBail(words[i - 1])));
}

function valueOf(words, option) {
  const at = words.findIndex((word) => word === option || word.startsWith(`${option}=`));
  return at < 0 ? undefined : words[at].slice(option.length + 1) || words[at + 1];
}

// The option that names the report. Where the command names a file itself, that is copied.
function outputOption(words, option, report) {
  const own = valueOf(words, option);
  if (!own) return [`${option}=${report}`];
  const file = path.resolve(own);
  const stamp = () => (fs.existsSync(file) ? fs.statSync(file).mtimeMs : 0);
  const before = stamp();
  process.prependListener('exit', () => stamp() !== before && fs.copyFileSync(file, report));
  return [];
}

function jest(words) {
  const printsJson = words.includes('--json') && !valueOf(words, '--outputFile');
  if (printsJson || words.includes('-v')) return words;
  const output = outputOption(words, '--outputFile', startReport('jest'));
  const rest = withoutBail(words).filter((word) => word !== '--json');
  return ['--json', '--bail=0', ...output, ...rest];
}

function vitest(words) {
  const hasOneFile = valueOf(words, '--outputFile');
  if (hasOneFile || ['list', 'bench', 'init', '-v'].includes(words[0])) return words;
  const added = ['--reporter=json', '--bail=0'];
  added.push(...outputOption(words, '--outputFile.json', startReport('vitest')));
  if (!valueOf(words, '--reporter')) added.push('--reporter=default');
  const rest = withoutBail(words);
  rest.splice(rest.includes('--') ? rest.indexOf('--') : rest.length, 0, ...added);
  return rest;
}

// Mocha may run the tests in a second process, which gets these options too.
function mocha(words) {
  if (words[0] === 'init') return words;
  return [`--require=${path.join(__dirname, 'mocha.cjs')}`, ...withoutBail(words), '--no-bail'];
}

const RUNNERS = [
  [/\/(jest(-cli)?\/bin\/jest|react-scripts\/scripts\/test)\.js$/, jest],
  [/\/vitest\/vitest\.mjs$/, vitest],
  [/\/mocha\/bin\/_?mocha(\.js)?$/, mocha],
];

function script() {
  try {
    return fs.realpathSync(require.resolve(process.argv[1]));
  } catch (error) {
    return ''; // Node was given no file.
  }
}

// Tests that run in this process may parse its arguments, so they must find the command's own.
// Jest and Mocha have read theirs once the main module has run.
function restoreArguments(words) {
  if (process.mainModule && process.mainModule.loaded) process.argv.splice(2, Infinity, ...words);
  else setTimeout(restoreArguments, 1, words).unref();
}

module.exports = { script, startReport };

if (process.env.KIMI_AGENT_REPORTS) {
  const words = process.argv.slice(2);
  const file = script();
  const runner = RUNNERS.find(([pattern]) => pattern.test(file));
  if (runner && !words.some((word) => RUNS_NO_TESTS.test(word))) {
    process.argv.splice(2, words.length, ...runner[1](words));
    if (runner[1] !== vitest) process.nextTick(restoreArguments, words);
  }
}
