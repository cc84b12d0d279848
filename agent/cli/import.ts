import type { Command } from 'commander';
import { readBytes } from '../lib/input/files.ts';
import { clientOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, printEdits } from './shared/output.ts';

export function importCommand(parent: Command): void {
  parent
    .command('import')
    .description("add the machines of a vendor's or a spreadsheet's list to a PXE")
    .argument('<file>', 'a CSV file, or - for standard input')
    .requiredOption('--pxe <name>', 'the PXE')
    .option('--installed', 'they already run: do not install them')
    .addHelpText(
      'after',
      examples(
        'pxelet import delivery.csv --pxe workers',
        'pxelet import running.csv --pxe workers --installed',
      ),
    )
    .action(
      async (file: string, { pxe, installed }: { pxe: string; installed?: boolean }, command: Command) => {
        const { readMachineList } = await import('./machine-list/machine-list.ts');
        const machines = readMachineList(await readBytes(file), file).map((machine) => ({
          ...machine,
          installed,
        }));
        const results = await (await clientOf(command)).call('addMachines', pxe, machines);
        print(`read ${machines.length} ${machines.length === 1 ? 'machine' : 'machines'}`);
        printEdits(results);
      },
    );
}
