import type { Command } from 'commander';
import { type Document, toYaml } from '../lib/input/documents.ts';
import type { KubeObject } from '../api/object.ts';
import { readAll, refuseFindings } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';

export function renderCommand(parent: Command): void {
  parent
    .command('render')
    .description('print the objects that PXEs render to; needs no agent')
    .addOption(fileOption())
    .addHelpText(
      'after',
      examples(
        'pxelet render -f workers.yaml',
        'pxelet render -f workers.yaml | kubectl apply --dry-run=client -f -',
      ),
    )
    .action(async ({ filename }: { filename: string[] }) => {
      const objects = await render(await readAll(filename));
      process.stdout.write(objects.map((object) => toYaml(JSON.parse(JSON.stringify(object)))).join('---\n'));
    });
}

async function render(documents: Document[]): Promise<KubeObject[]> {
  const { previewObjects } = await import('../site/commands/render.ts');
  const { objects, findings } = previewObjects(documents.map(({ value }) => value));
  refuseFindings(documents, findings);
  return objects;
}
