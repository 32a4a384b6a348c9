// Mocha takes only one reporter, so this listens to the reporter's events beside the project's own.
'use strict';
const fs = require('fs');
const path = require('path');
const { script, startReport } = require('./node.cjs');

const folder = process.cwd();
const write = fs.writeFileSync; // A test may leave a stub in its place.

function nameOf(test) {
  return `${test.file ? path.relative(folder, test.file) : ''}::${test.fullTitle()}`;
}

function follow(runner, report) {
  const rows = [];
  runner.on('pass', (test) => rows.push([nameOf(test), 'passed']));
  runner.on('pending', (test) => rows.push([nameOf(test), 'skipped']));
  runner.on('fail', (test) => {
    if (test.type === 'test') rows.push([nameOf(test), 'failed']);
    // A hook failed, so the tests of its suite did not run.
    else rows.push([`::${test.parent ? test.parent.fullTitle() : ''}`, 'unloadable']);
  });
  runner.on('end', () => write(report, JSON.stringify(rows)));
}

const root = /^.*\/mocha(?=\/(bin|lib)\/)/.exec(script());
if (root && process.env.KIMI_AGENT_REPORTS) {
  const report = startReport('mocha');
  const loaded = require(root[0]);
  const { prototype } = loaded.default || loaded;
  const { run } = prototype;
  prototype.run = function reportingRun(...words) {
    prototype.run = run;
    const runner = run.apply(this, words);
    follow(runner, report);
    return runner;
  };
}
