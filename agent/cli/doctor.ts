import { Argument, type Command } from 'commander';
import { type Concern, NO_ANSWER, verdictOf } from '../api/verdict.ts';
import { configPath, loadConfig } from '../daemon/config.ts';
import type { ReportedStatus } from '../hub/remote/reads.ts';
import { messageOf } from '../lib/errors.ts';
import type { Subject } from './doctor/check.ts';
import type { Report } from './doctor/doctor.ts';
import { CHECK_NAMES, type CheckName } from './doctor/names.ts';
import { callerOf, type Client, clientFor, configFlag, NotRunningError } from './shared/client.ts';
import { isFromHub } from './shared/hub.ts';
import { examples, type Format, outputOption } from './shared/options.ts';
import { print, printAs, table } from './shared/output.ts';

export function doctorCommand(parent: Command): void {
  parent
    .command('doctor')
    .description('check what a boot depends on, and suggest fixes; the exit code is 1 if it finds a fault')
    .addArgument(new Argument('[checks...]', 'run only these checks').choices(CHECK_NAMES))
    .addOption(outputOption())
    .addHelpText('after', examples('pxelet doctor', 'pxelet doctor ports dhcp', 'pxelet doctor -o json'))
    .action(async (checks: CheckName[], { output }: { output?: Format }, command: Command) => {
      const wanted = CHECK_NAMES.filter((name) => checks.length === 0 || checks.includes(name));
      const examine = isFromHub(command) ? examineFromHub : examineHere;
      const { findings, verdict } = await examine(command, wanted);
      const healthy = findings.every(({ result }) => result !== 'fault');
      const title = checks.length === 0 ? verdict : undefined;
      if (output) printAs(output, { healthy, title, findings });
      else print(describe(findings) + (title ? `\n${title}.` : ''));
      if (!healthy) process.exitCode = 1;
    });
}

interface Examination {
  findings: Report;
  verdict: string;
}

async function examineHere(command: Command, checks: CheckName[]): Promise<Examination> {
  const { config, problem } = await loadConfig(configFlag(command));
  const subject = {
    config,
    configProblem: problem,
    configFile: configPath(configFlag(command)),
    ...(await askAgent(clientFor(config))),
  };
  const { examine } = await import('./doctor/doctor.ts');
  const findings = await examine(subject, checks);
  return { findings, verdict: titleOf(subject, findings) };
}

async function examineFromHub(command: Command, checks: CheckName[]): Promise<Examination> {
  const { examineReported } = await import('./doctor/reported.ts');
  const status = (await (await callerOf(command)).call('status')) as unknown as ReportedStatus;
  return { findings: examineReported(status, checks), verdict: status.verdict.title };
}

const TIMEOUT_S = 20;

async function askAgent(client: Client): Promise<Pick<Subject, 'agent' | 'silence'>> {
  const deadline = AbortSignal.timeout(TIMEOUT_S * 1000);
  try {
    return {
      agent: {
        status: await clientFor(client.config, deadline).call('status'),
        pxes: async () =>
          (await client.call('pxes')).map(({ metadata, spec }) => ({ name: metadata.name, spec })),
        checkPower: () => client.call('checkPower'),
        doubts: () => client.call('bootFileDoubts'),
        checkStore: () => client.call('checkStore'),
      },
    };
  } catch (error) {
    if (error instanceof NotRunningError) return {};
    return {
      silence: deadline.aborted ? `the agent gave no answer within ${TIMEOUT_S} s` : messageOf(error),
    };
  }
}

/** The agent's own verdict, unless the checks have found worse. */
function titleOf({ agent }: Subject, findings: Report): string {
  const found = findings.flatMap(({ result, message }): Concern[] =>
    result === 'fault' || result === 'warning' ? [{ level: result, summary: message }] : [],
  );
  return agent ? verdictOf([...agent.status.verdict.concerns, ...found]).title : NO_ANSWER;
}

function describe(findings: Report): string {
  const rows = findings.flatMap((finding) => [
    [finding.result === 'fault' ? 'FAULT' : finding.result, finding.check, finding.message],
    ...(finding.result === 'ok' ? [] : [['', '', `-> ${finding.fix}`]]),
  ]);
  const count = (wanted: string): number => findings.filter(({ result }) => result === wanted).length;
  return `${table(rows)}\n\nFaults: ${count('fault')}. Warnings: ${count('warning')}. Not checked: ${count('skipped')}.`;
}
