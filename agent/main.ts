#!/usr/bin/env node
import { codeOf, messageOf } from './lib/errors.ts';
import { createProgram } from './cli/program.ts';

// `pxelet setup | head` is no failure, and no reason to stop half-way.
process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') process.exitCode = 1;
});

try {
  await createProgram().parseAsync();
} catch (error) {
  const causes = [error, (error as Error | undefined)?.cause];
  const needsRoot =
    process.getuid?.() !== 0 && causes.some((cause) => /^(EACCES|EPERM)$/.test(codeOf(cause) ?? ''));
  const message = messageOf(error) + (needsRoot ? ': try sudo' : '');
  process.stderr.write(`${message.replace(/^/gm, 'error: ')}\n`);
  process.exitCode ||= 1;
}
