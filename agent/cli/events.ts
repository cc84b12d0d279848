import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import { NoAnswerError } from '../api/question.ts';
import type { Step } from '../site/store/steps.ts';
import { type Caller, callerOf, clientOf } from './shared/client.ts';
import { isFromHub } from './shared/hub.ts';
import { examples } from './shared/options.ts';
import { print, stepLine, warn } from './shared/output.ts';

const ASK_EVERY_MS = 5000;

async function stepsOf(client: Caller, machine: string | undefined): Promise<Step[]> {
  try {
    return await client.call('steps', machine, true);
  } catch (error) {
    if (!(error instanceof NoAnswerError)) throw error;
    warn(`warning: ${error.message}. These are the steps that it last reported.`);
    return client.call('steps', machine);
  }
}

/** Ends with an error when the site goes away. */
async function followFromHub(
  client: Caller,
  machine: string | undefined,
  show: (step: Step) => void,
): Promise<void> {
  for (let shown = new Set<string>(); ; await sleep(ASK_EVERY_MS)) {
    const steps = await client.call('steps', machine, true);
    for (const step of steps) if (!shown.has(stepLine(step))) show(step);
    shown = new Set(steps.map(stepLine));
  }
}

export function eventsCommand(parent: Command): void {
  parent
    .command('events')
    .description("print the latest events of the machines' boots, installs and upgrades")
    .argument('[machine]', 'only this machine')
    .option('-f, --follow', 'keep printing events as they happen')
    .addOption(new Option('-o, --output <format>', 'print one JSON object a line').choices(['json']))
    .addHelpText('after', examples('pxelet events --follow', 'pxelet events node-1'))
    .action(events);
}

async function events(
  machine: string | undefined,
  { follow, output }: { follow?: boolean; output?: 'json' },
  command: Command,
): Promise<void> {
  const client = await callerOf(command);
  if (
    machine !== undefined &&
    !(await client.call('machines')).some(({ metadata }) => metadata.name === machine)
  )
    throw new Error(`no machine ${machine} is served: "pxelet get machines" lists them`);
  const show = (step: Step): void => print(output ? JSON.stringify(step) : stepLine(step));
  if (!follow) return (await stepsOf(client, machine)).forEach(show);

  // The reader has closed the pipe.
  process.stdout.on('error', () => process.exit());
  if (isFromHub(command)) return followFromHub(client, machine, show);
  const agent = await clientOf(command);
  const input = await agent.open(`/events?${new URLSearchParams(machine ? { machine } : {}).toString()}`);
  const lines = createInterface({ input }).on('line', (line) => show(JSON.parse(line) as Step));
  await new Promise((resolve) => lines.on('error', resolve).on('close', () => resolve(undefined)));
  throw new Error('the agent has stopped');
}
