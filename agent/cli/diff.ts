import type { Command } from 'commander';
import type { RawSpec } from '../api/spec.ts';
import { toYaml } from '../lib/input/documents.ts';
import { stableJson } from '../lib/json.ts';
import { clientOf } from './shared/client.ts';
import { readAll, submit } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';
import { print, printWipes } from './shared/output.ts';

export function diffCommand(parent: Command): void {
  parent
    .command('diff')
    .description('show what apply would change, and which disks it would wipe')
    .addOption(fileOption())
    .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
    .addHelpText(
      'after',
      `${examples('pxelet diff -f workers.yaml')}\n\nAs with kubectl, the exit code is 1 if anything differs, and 2 on an error.`,
    )
    .action(async ({ filename }: { filename: string[] }, command: Command) => {
      process.exitCode = 2;
      const { createTwoFilesPatch, FILE_HEADERS_ONLY } = await import('diff');
      const { pxes, secrets } = await submit(await clientOf(command), await readAll(filename), {
        dryRun: true,
      });
      const changed = <T extends { change: string }>(results: T[]): T[] =>
        results.filter(({ change }) => change !== 'unchanged');

      for (const { name, change } of changed(secrets)) print(`secret/${name} would be ${change}`);
      for (const { name, change, before, after, wipes } of changed(pxes)) {
        const options = { headerOptions: FILE_HEADERS_ONLY };
        print(
          createTwoFilesPatch(
            `stored/${name}`,
            `given/${name}`,
            sorted(before),
            sorted(after),
            undefined,
            undefined,
            options,
          ).trimEnd(),
        );
        print(`pxe/${name} would be ${change}`);
        printWipes(wipes);
      }
      process.exitCode = changed([...pxes, ...secrets]).length ? 1 : 0;
    });
}

/** An API server sorts keys and people do not. That is no difference. */
function sorted(spec: RawSpec | undefined): string {
  return spec ? toYaml(JSON.parse(stableJson({ spec }))) : '';
}
