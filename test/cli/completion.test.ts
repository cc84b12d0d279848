import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { createProgram } from '../../agent/cli/program.ts';
import { PXELET } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { local } from '../lab/process.ts';
import { tool } from '../lab/tools.ts';

const cwd = tempDir('completion');

/** Each is given the line so far as its first argument, and prints what it offers. */
const DRIVERS = {
  bash: `. ./bash; read -ra COMP_WORDS <<<"$1"; [[ $1 == *' ' ]] && COMP_WORDS+=('')
    COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _pxelet; printf '%s\\n' "\${COMPREPLY[@]}"`,
  // zsh lets only its line editor call compadd, so this prints the words that it is given.
  zsh: `compdef() { }; _files() { }; compadd() { shift; print -l -- \${(M)@:#$words[-1]*} }
    . ./zsh; words=("\${(@s: :)1}"); CURRENT=$#words; _pxelet`,
  fish: 'source ./fish; complete --do-complete $argv[2] | cut -f1',
};

describe.each(Object.keys(DRIVERS))('%s', (shell) => {
  beforeAll(async () => writeFileSync(join(cwd, shell), await local.run([...PXELET, 'completion', shell])));

  test.each([
    ['pxelet back', ['backup']],
    ['pxelet --config site.yaml assets ', ['import', 'wait']],
    ['pxelet get mach', ['machines']],
    ['pxelet get machines -o ', ['json', 'yaml']],
    ['pxelet restore --sus', ['--suspend']],
    ['pxelet assets import --con', ['--config']],
  ])('completes "%s"', async (line, offers) => {
    const output = await local.run([tool(shell), '-c', DRIVERS[shell], shell, line], {
      cwd,
      env: { HOME: cwd },
    });
    expect(output.trim().split('\n')).toEqual(offers);
  });
});

const descendants = (command) => command.commands.flatMap((child) => [child, ...descendants(child)]);
const pathOf = (command) => (command.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name());

test.each(descendants(createProgram()).map((command) => [pathOf(command), command]))(
  'the help of "%s" has examples of it',
  (path, command) => {
    let help = '';
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help.split('\nExamples:\n')[1]).toContain(path);
  },
);
