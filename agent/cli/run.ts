import type { Command } from 'commander';
import { configFlag } from './shared/client.ts';
import { examples } from './shared/options.ts';

export function runCommand(parent: Command): void {
  parent
    .command('run')
    .description('run the agent')
    .option('--take-over', 'take the place of a dead agent that still holds the namespace')
    .addHelpText('after', examples('pxelet run --config ./config.yaml', 'pxelet run --take-over'))
    .action(async (options: { takeOver?: boolean }, command: Command) => {
      const { runAgent } = await import('../daemon/process.ts');
      await runAgent(configFlag(command), options);
    });
}
